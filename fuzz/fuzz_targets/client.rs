#![no_main]

use amqp_sansio_fuzz::{client, run};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(client, data));
