# What the traced guest does.

for program in known64 known32; do
    status=0
    taskset 2 ./$program || status=$?
    [ $status = 139 ]
done
# The same pages at other addresses, and other programs at the same addresses.
./busy &
./busy
wait $!
