"""Taking a network between floats and integers. The engine measures what these passes need."""
