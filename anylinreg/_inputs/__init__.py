"""What a caller passes: arrays, frames and labels, checked and put in canonical shapes."""
