"""Logs of users and items: ratings, clicks and purchases."""
