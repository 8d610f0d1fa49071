"""NumPy's own products and transposing sums, run on gemmsmith.

None of this may change what a program means.

- A timeout can be of any type and arrive at any bytecode, so code on the caller's thread catches
  nothing. What may fail runs on a thread of our own (failures.py), or is one built-in call under
  `_runtime.attempt`.
- The garbage collector is off while that thread runs. A `__del__` of the program's would otherwise
  run there, and wait for ever for a lock that the caller holds.
- Helpers hand their floating-point flags to the caller, where float_errors.py checks them.
- `import gemmsmith` loads only what the switch needs. All else comes from `_core/imports.py`, on
  our own thread. That would wait for ever for a module that the caller is still importing, so it is
  not used while one that we may need is on the caller's stack (`can_move` in `_core/stack.py`).
- Unless a report is being made, a hook pays for recording only by testing one pointer.
"""
