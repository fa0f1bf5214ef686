//! Demo, test, image and benchmark commands.

fn main() {}
