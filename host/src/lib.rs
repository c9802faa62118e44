//! Links, the driver thread, captures and the control socket of rockfall.
