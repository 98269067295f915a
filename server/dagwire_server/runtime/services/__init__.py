"""Submission, templates, schedules and retention."""
