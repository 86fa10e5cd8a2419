from lanebench.nixl._alias import alias

alias(__name__)
