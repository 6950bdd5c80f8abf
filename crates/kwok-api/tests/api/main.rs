mod config;
mod documents;
mod fuzz;
mod units;
mod yaml;
