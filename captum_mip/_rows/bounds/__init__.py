"""Rows that hold over a whole box, by backward linear bound propagation (CROWN)."""
