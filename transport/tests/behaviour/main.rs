//! What a user of the transport sees, on two ports joined in memory and in virtual time.

mod atomics;
mod chaos;
mod confinement;
mod congestion;
mod errors;
mod long_messages;
mod pair;
mod profiles;
mod queues;
mod recovery;
mod refusals;
mod states;
mod transfers;
mod unreliable;
mod windows;
