"""The tables of cases, and the asv suite that runs them."""
