"""The mathematics of redloop. It knows no database, queue or HTTP."""
