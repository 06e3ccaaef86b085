#![no_main]

use amqp_sansio_fuzz::{run, session};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(session, data));
