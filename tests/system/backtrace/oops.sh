# What the traced guest does: it starts the trace, switches tasks for a while, and oopses.

insmod oops.ko
./marker
usleep 20000 | cat
echo 1 >/sys/module/oops/parameters/crash
