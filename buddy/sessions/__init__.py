"""Conversations that outlast a run."""
