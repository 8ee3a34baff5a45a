"""The rewrite rules, a file for each family."""
