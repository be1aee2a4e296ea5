"""Candidate sources, and the rules of eligibility above them."""
