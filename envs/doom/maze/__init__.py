"""Procedurally generated ViZDoom mazes: layouts, task rules, and the WAD that contains them."""
