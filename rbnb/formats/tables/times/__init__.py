"""Finding the time columns of a table, and turning them into UTC times.

`time_columns` chooses the columns. `row_times` parses them with a reader from `date_column` (dates
in text, parsed by `date_parser`) or `number_column` (numbers and timestamps). `timeline` then
converts local times with `zones`, and checks their order.
"""
