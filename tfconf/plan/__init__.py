"""Settings and facts -> steps, as plain data. Changes nothing, and needs only the standard library."""
