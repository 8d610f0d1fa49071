"""The report of `gemmsmith run --report` and `%%gemmsmith`.

`session` and what it imports run beside the program, so they are light and import no planner.
`printing` and the rest are imported once the program has ended.
"""
