#![no_main]

use amqp_sansio_fuzz::{recovery, run};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(recovery, data));
