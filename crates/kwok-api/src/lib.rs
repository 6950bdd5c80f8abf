//! Configuration and resource types, quantities, durations, YAML in and out.
