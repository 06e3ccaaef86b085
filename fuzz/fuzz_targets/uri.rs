#![no_main]

use amqp_sansio_fuzz::{run, uri};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(uri, data));
