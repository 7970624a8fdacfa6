"""One large model whose categorical and sparse columns stay codes, in the passes and in the factorisation."""
