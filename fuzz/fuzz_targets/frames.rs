#![no_main]

use amqp_sansio_fuzz::{frames, run};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(frames, data));
