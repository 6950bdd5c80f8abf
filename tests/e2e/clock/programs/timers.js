console.log("up");
setTimeout(() => setTimeout(() => console.log("done"), 100), 600_000);
