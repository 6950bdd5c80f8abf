"""Runs its arguments under a seccomp filter that refuses ptrace, as some container profiles do."""
import ctypes
import errno
import os
import platform
import struct
import sys

PTRACE = {"x86_64": 101, "aarch64": 117}[platform.machine()]
LOAD, EQUALS, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x50000, 0x7FFF0000
NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2

rules = [(LOAD, 0, 0, 0), (EQUALS, 0, 1, PTRACE), (RETURN, 0, 0, FAIL | errno.EPERM), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
