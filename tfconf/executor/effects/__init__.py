"""One module for each section, with each setter beside its read-back. `dispatch` leads from a record to them."""
