#!/bin/sh
# Runs the interpreter's server, and again if it is killed. Its kernels end with it.
# Code runs as root, as it does on E2B. The group and the mask keep what it makes open to the user.
umask 002
cd /home/user || exit
while :; do
	setpriv --regid user --keep-groups /opt/venv/bin/python /opt/interpreter/server.py
	code=$?
	# Only a signal is worth another try.
	[ $code -gt 128 ] || exit $code
	sleep 0.2
done
