"""The same work done with the usual tools, each tuned in good faith."""
