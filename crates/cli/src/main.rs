mod report;
mod settings;

fn main() {}
