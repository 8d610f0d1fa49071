"""Other libraries' arrays, and our own lazy views and packed matrices."""
