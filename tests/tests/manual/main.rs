//! Checks the manual: its commands run, its links resolve, and it lists every flag.

mod install;
mod page;
mod readme;
mod reference;
mod setup;
mod systems;
mod tutorial;
