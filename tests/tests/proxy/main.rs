//! `rockfall proxy`, between real kernels and between plain sockets.

mod forwarding;
mod rxe;
