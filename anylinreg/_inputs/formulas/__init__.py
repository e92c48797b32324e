"""Formulas. formulaic parses them and supplies their transforms; the columns are built here."""
