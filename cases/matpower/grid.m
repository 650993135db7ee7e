function mpc = grid
% An invented grid with gapped bus numbers, on a base of 50 MVA.
mpc.version = '2';
mpc.baseMVA = 50;

% bus_i type Pd Qd Gs Bs area Vm Va baseKV zone Vmax Vmin
mpc.bus = [
	10	3	0	0	0	0	1	1	5	220	1	1.1	0.9;
	20	2	20	6	0	0	1	1	0	220	1	1.1	0.9;
	35	1	45	15	0.4	12	1	1	0	220	1	1.1	0.9;
	47	1	30	10	0	0	2	1	0	110	1	1.1	0.9;
	100	1	-8	1	0	0	2	1	0	110	1	1.1	0.9;
	101	1	25	5	0	0	2	1	0	110	1	1.1	0.9;
	900	4	0	0	0	0	2	1	0	110	1	1.1	0.9;
];

% bus Pg Qg Qmax Qmin Vg mBase status Pmax Pmin
mpc.gen = [
	10	0	0	100	-100	1.03	50	1	200	0;
	20	40	0	50	-50	1.02	50	1	80	0;
	20	15	0	50	-50	1.02	50	1	80	0;
	101	10	0	10	-10	1	50	0	20	0;
];

% fbus tbus r x b rateA rateB rateC ratio angle status angmin angmax
mpc.branch = [
	10	20	0.01	0.04	0.05	120	0	0	0	0	1	-360	360;
	10	35	0.02	0.07	0.06	120	0	0	0	0	1	-360	360;
	20	35	0.015	0.05	0.04	120	0	0	0	0	1	-360	360;
	35	47	0.002	0.06	0	80	0	0	0.975	0	1	-360	360;
	47	100	0.03	0.09	0.02	50	0	0	0	0	1	-360	360;
	100	101	0.03	0.1	0.02	50	0	0	0	0	1	-360	360;
	20	101	0.002	0.08	0	80	0	0	1.01	-3	1	-360	360;
	47	101	0.04	0.12	0.02	50	0	0	0	0	0	-360	360;
	35	100	0.003	0.2	0	0	0	0	0	0	1	-360	360;
];

mpc.bus_name = {
	'North';
	'East';
	'St John''s; 50% share';
	'South';
	'Wind farm';
	'West';
	'Spare';
};
