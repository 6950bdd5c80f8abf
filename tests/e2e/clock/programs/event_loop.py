import asyncio

print("up", flush=True)
asyncio.run(asyncio.sleep(600))
asyncio.run(asyncio.sleep(0.1))
print("done")
