"""Compiled kernels: plain memory in, records and a status out. They never raise, warn or print."""
