#!/bin/sh
# A stand-in for nvidia-smi, with eight idle GPUs on one switch. Each call takes SMI_DELAY_S seconds, and adds
# its arguments to the file SMI_CALLS.
echo "$*" >> "$SMI_CALLS"
[ "$SMI_DELAY_S" = 0 ] || sleep "$SMI_DELAY_S"
gpus="0 1 2 3 4 5 6 7"

case $1 in
-q)
    echo "<nvidia_smi_log><driver_version>580.105.08</driver_version>"
    for n in $gpus; do
        echo "<gpu id='00000000:${n}A:00.0'>
            <product_name>NVIDIA H100 80GB HBM3</product_name>
            <uuid>GPU-a000000$n-0000-4000-8000-000000000000</uuid>
            <fb_memory_usage><total>81559 MiB</total><used>0 MiB</used></fb_memory_usage>
            <utilization><gpu_util>0 %</gpu_util></utilization>
            <gpu_power_readings><power_draw>70.00 W</power_draw></gpu_power_readings>
            <processes></processes>
        </gpu>"
    done
    echo "</nvidia_smi_log>" ;;
--query-gpu=index,power.draw,pci.bus_id)
    for n in $gpus; do echo "$n, 70.00, 00000000:${n}A:00.0"; done ;;
topo)
    printf '\tGPU%s' $gpus
    for row in $gpus; do
        printf '\nGPU%s' "$row"
        for column in $gpus; do
            if [ "$row" = "$column" ]; then printf '\t X '; else printf '\tNV18'; fi
        done
    done
    echo ;;
*)
    exit 2 ;;
esac
