use std::sync::{Condvar, Mutex};
use std::time::Duration;

fn wait(time: Duration) {
    std::thread::sleep(time);
    let (lock, never) = (Mutex::new(()), Condvar::new());
    drop(never.wait_timeout_while(lock.lock().unwrap(), time, |()| true));
}

fn main() {
    println!("up");
    let waiter = std::thread::spawn(|| wait(Duration::from_secs(300)));
    waiter.join().unwrap();
    wait(Duration::from_millis(100));
    println!("done");
}
