# Completion of pawl for bash. Commands and flags come from the program's help, so they are never stale.

_pawl() {
    local program=$1 typed=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}
    local -a words=("${COMP_WORDS[@]:1:COMP_CWORD-1}")
    local names command='' line choices='' is_help=''
    [[ $program == '~/'* ]] && program=$HOME/${program#'~/'}
    [[ ${words[*]:0:1} == help ]] && is_help=1 words=("${words[@]:1}")
    names=$("$program" help 2>/dev/null | sed -n 's/^  \([a-z][a-z]*\( [a-z][a-z]*\)\?\) .*/\1/p')

    while read -r line; do
        if [[ "${words[*]} " == "$line "* ]]; then
            command=$line
        elif ((${#words[@]} == 0)); then
            choices+=" ${line%% *}"
        elif [[ $line == "${words[*]} "* ]]; then
            choices+=" ${line#* }"
        fi
    done <<<"$names"
    ((COMP_CWORD > 1)) || choices+=' help --version'

    # A flag's value may follow an equals sign, which is a word of its own here.
    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $typed == = ]] && typed=''
    if [[ $command && ! $is_help ]]; then
        case $before,$typed in
        --device,*) choices='auto cpu cuda reference' ;;
        --quant,*) choices='q8_0 q4_k' ;;
        --kv-type,*) choices='f16 q8_0 f32' ;;
        --draft,*) choices='auto none mtp suffix' ;;
        *,-*) choices="--help $("$program" help $command | sed -n 's/^  \(--[a-z0-9-]*\).*/\1/p')" ;;
        esac
    fi
    COMPREPLY=($(compgen -W "$choices" -- "$typed"))
}

# Where nothing matches, the shell offers files.
complete -o default -F _pawl pawl
