"""Gymnasium environments of a config's sequences. Only `make` can be imported without Gymnasium."""
