//! Builds only if neither the core nor any of its dependencies links `std`, whose panic handler
//! would clash with this one (error E0152).

#![no_std]

pub use amqp_sansio::{Client, Server};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
