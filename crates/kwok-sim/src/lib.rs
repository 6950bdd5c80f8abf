//! The simulator: plays nodes, pods and other objects from stages.
