"""Safe exploration: failure labels, two danger estimators, and the shield that masks actions."""
