#![no_main]

use amqp_sansio_fuzz::{broker, run};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(broker, data));
