#![no_main]

use amqp_sansio_fuzz::{run, server};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(server, data));
