#![no_main]

use amqp_sansio_fuzz::{pair, run};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(pair, data));
