"""CEL expressions, with a bound on what each may cost."""
