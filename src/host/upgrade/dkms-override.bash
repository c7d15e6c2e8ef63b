# Written by gpu-lockstep for one install. DKMS reads this after the driver's dkms.conf, with its own variables in
# sight. It replaces make by a copy of the test build's modules, if make would give the same. gpu-lockstep has just
# compared the headers and the toolchain. The source can be compared only now that it is installed.
# shellcheck shell=bash disable=SC2154,SC2034

test_build_is_offered() {
        flock --shared --nonblock --conflict-exit-code 3 "${BASH_SOURCE[0]}" true
        (($? == 3))
}

test_build_is_the_same() {
        # Such scripts may need, or change, more of the build than its modules.
        [[ -z $PRE_BUILD && -z $POST_BUILD ]] || return
        ((${#directive_array[@]} == 0)) || return
        [[ $dkms_tree == /var/lib/dkms && $kernel_source_dir == "/lib/modules/$kernelver/build" ]] || return
        [[ $read_conf_file == */dkms.conf ]] || return

        local tested=$test_build_sources/$module-$module_version/
        diff --recursive --brief "$tested" "${read_conf_file%dkms.conf}" &>/dev/null
}

test_build_copy_command() {
        local modules=$test_build_folder/$kernelver/module index name folder kept

        # They may have waited on the disk for weeks, and DKMS will sign whatever it gets.
        sha256sum --check --strict "$test_build_folder/$kernelver/SHA256SUMS" &>/dev/null || return

        ((${#BUILT_MODULE_NAME[@]} > 0)) || return
        for index in "${!BUILT_MODULE_NAME[@]}"; do
                name=${BUILT_MODULE_NAME[index]}
                folder=./${BUILT_MODULE_LOCATION[index]}
                kept=$modules/${DEST_MODULE_NAME[index]:-$name}.ko

                [[ -f $kept ]] || return
                echo -n "mkdir -p $folder && cp $kept $folder/$name.ko && "
        done

        # Newer versions of DKMS keep this for modules that depend on the driver.
        if [[ -f $modules/Module.symvers ]]; then
                echo -n "cp $modules/Module.symvers . && "
        fi

        # DKMS may append arguments for make.
        echo "echo Reused the test build of gpu-lockstep. && true"
}

if test_build_is_offered && test_build_is_the_same && test_build_command=$(test_build_copy_command); then
        for test_build_index in 0 "${!MAKE[@]}"; do
                MAKE[test_build_index]=$test_build_command
        done
        CLEAN=true
fi
