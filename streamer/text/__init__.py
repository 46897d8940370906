"""Reading what people type and save: files, SQL scripts, tables of records, and names that are misspelled."""
