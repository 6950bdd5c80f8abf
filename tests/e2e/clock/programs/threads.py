#!/usr/bin/env python3
import threading
import time


def wait(seconds):
    time.sleep(seconds)
    threading.Event().wait(seconds)


print("up", flush=True)
waiter = threading.Thread(target=wait, args=[300])
waiter.start()
waiter.join()
wait(0.1)
print("done")
